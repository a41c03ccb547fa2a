"""RETRO (Borgeaud et al., 2021): a frozen base attends to what is retrieved for each chunk."""
