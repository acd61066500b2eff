"""Resumable execution of benchmark jobs on local devices and across machines."""
