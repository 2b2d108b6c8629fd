"""The jobs, one a file: the only place that joins the other parts."""
