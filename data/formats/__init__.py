"""Every file layout that voxbayes reads or writes."""
