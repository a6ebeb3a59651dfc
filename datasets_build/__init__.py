"""Builds, stores, reads and publishes versioned datasets. Imports no model code."""

from datasets_build.utils.packages import extend_package_path

extend_package_path(__package__)
