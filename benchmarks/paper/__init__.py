"""The comparison of Su et al.'s Parametric RAG (arXiv 2501.15915), with further controls."""
