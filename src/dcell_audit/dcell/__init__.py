"""The DCell fault: its settings, rules, evidence and figures."""
