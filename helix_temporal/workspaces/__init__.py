"""Workspaces: a session's files, and ready-made tools that work on them."""

from helix_temporal.workspaces.file_tools import (
    FILE_TOOLS,
    edit_file,
    list_files,
    read_file,
    search_files,
    write_file,
)
from helix_temporal.workspaces.shell_tool import shell

__all__ = [
    "FILE_TOOLS",
    "edit_file",
    "list_files",
    "read_file",
    "search_files",
    "shell",
    "write_file",
]
