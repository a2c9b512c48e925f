"""What should run where: versions, deployments and variables, and telling agents of them."""
