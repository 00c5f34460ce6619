"""Detection of rows that are totals of other rows. `detection` lists the detectors in the order applied."""
