"""Loudness envelopes of audio."""
