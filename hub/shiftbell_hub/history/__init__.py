"""What has happened: records, other events and lines, their totals and their readers."""
