"""Renders results as a static site."""

from datasets_build.utils.packages import extend_package_path

extend_package_path(__package__)
