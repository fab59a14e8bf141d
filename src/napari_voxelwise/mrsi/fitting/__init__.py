"""From FIDs to metabolite amplitudes."""
