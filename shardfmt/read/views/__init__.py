"""Views: data sets that renumber the records of others. Each file has one."""
