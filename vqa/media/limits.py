"""Constants about videos that the store needs too. Importing this module loads no decoder."""

MAX_ID_BYTES = 240  # An id becomes a file name, and file names are limited to 255 bytes.
# What an earlier release recorded as the `decoder` of an HDR video.
NOT_TONE_MAPPED = "pyav, HDR read as SDR"  # never written, but sets begun in format 1 may hold it
