"""Servers, an emulated GPU and oracles for the tests."""
