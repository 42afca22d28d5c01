"""The commands: flags in, a plan out, progress and tables."""
