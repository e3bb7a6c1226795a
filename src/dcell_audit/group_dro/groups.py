"""The four groups of PEAL's Group DRO, by index: label, then confounder."""

GROUPS = ("0-0", "0-1", "1-0", "1-1")
