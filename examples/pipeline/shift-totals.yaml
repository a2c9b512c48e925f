# shiftbell run examples/pipeline/shift-totals.yaml --once
name: shift-totals
project: examples
description: Prints each shift's output as JSON lines.
input:
  type: database
  schedule: "*/15 * * * *"
  driver: sqlite
  connectionString: ":memory:"  # or a file, such as /var/lib/plant/counts.db
  queryFile: shift-totals.sql

# To send the records on instead of printing them:
# output:
#   type: httpRequest
#   endpoint: http://127.0.0.1:8080/api/totals
#   authentication: { type: bearer, credentials: { token: "${ERP_TOKEN}" } }
#   batchSize: 500
