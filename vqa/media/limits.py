"""Facts about videos that the store needs too. Importing this loads no decoder."""

MAX_ID_BYTES = 240  # An id becomes a file name, and those end at 255 bytes.
# What the store records as the `decoder` of an HDR video.
TONE_MAPPED = "pyav, tone-mapped"
NOT_TONE_MAPPED = "pyav, HDR read as SDR"
