"""One project in one run: its settings, where its files go, and how its sources are compiled."""
