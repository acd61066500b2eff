"""The experiments of both papers, each as one command that writes its table and figure."""
