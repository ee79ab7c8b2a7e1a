"""The figures, sentences and charts of a period, whichever source measured it."""
