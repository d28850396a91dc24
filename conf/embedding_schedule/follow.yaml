# The dense schedule.
{}
