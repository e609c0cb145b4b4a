"""Pictures and pages made for people to look at."""
