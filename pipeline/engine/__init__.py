"""All that knows doit: freshness, selection, failure and disabling."""
