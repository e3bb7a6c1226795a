"""The fault in PEAL's Group DRO: its settings, rules, evidence and replay."""
