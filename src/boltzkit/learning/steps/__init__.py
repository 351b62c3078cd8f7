"""From a direction to a change of the machine: centre, penalise, precondition and limit."""
