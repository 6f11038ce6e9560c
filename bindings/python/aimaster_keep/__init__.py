"""Keeps PyTorch's training state through a restart. docs/kept-state.md says what users get.

This package is private. It is installed beside the library, and loaded only in a job with
--keep-state: by `aimaster.keep`, or by the probes for Trainer and Lightning.
"""
