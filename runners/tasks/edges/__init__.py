"""Tasks whose examples are edges with labels: classes, or numbers."""
