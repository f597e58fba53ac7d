"""The facts about outside objects that a graph relies on, and the check of them before each run."""
