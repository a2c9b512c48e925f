- route:
    id: heartbeat
    from:
      uri: quartz:plant/heartbeat
      parameters:
        cron: "{{heartbeat-cron}}"
      steps:
        - to: exec:uname?args=-sr&exitValues=0
        - to: direct:report

- route:
    id: report
    from:
      uri: direct:report
      steps:
        - setHeader: { name: line, constant: Line 3 }
        - log: "${header.line} is up, on ${body}"
