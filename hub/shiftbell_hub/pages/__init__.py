"""The pages. Each module gathers one page's facts, and the template of its name shows them."""
