"""Schedules, variables and deployments, read from YAML files."""

from shiftbell.documents.checks import check_name, check_schedule
from shiftbell.documents.loading import Documents, files_in, files_under, load, load_file
from shiftbell.documents.source import Place, Problem, Survey
from shiftbell.documents.writing import to_yaml

__all__ = [
    "Documents",
    "Place",
    "Problem",
    "Survey",
    "check_name",
    "check_schedule",
    "files_in",
    "files_under",
    "load",
    "load_file",
    "to_yaml",
]
