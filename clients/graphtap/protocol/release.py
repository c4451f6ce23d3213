"""The version of the SDK and the server. The build reads it from here."""

VERSION = "0.6.2"
