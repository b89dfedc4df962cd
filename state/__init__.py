"""The campaign directory: freezing, the journal, its projections, seals and the command socket."""
