"""The release number, readable from a checkout that is not installed."""

VERSION = "0.2.0"
