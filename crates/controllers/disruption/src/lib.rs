//! Pod disruption budgets.
