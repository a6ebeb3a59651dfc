"""Leaderboard entries, and the tools that create and check one."""

from datasets_build.utils.packages import extend_package_path

extend_package_path(__package__)
