"""Crontabs, translated into schedules that mean what cron meant."""
