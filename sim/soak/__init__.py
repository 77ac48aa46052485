"""Long-lived real daemons under churn, watched for growth."""
