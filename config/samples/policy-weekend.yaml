# Drains of the database pool start only in the small hours of the weekend.
apiVersion: decant.dev/v1
kind: DrainPolicy
metadata:
  name: weekend
spec:
  nodeSelector:
    matchLabels: {pool: databases}
  windows:
    - {days: [Sat, Sun], start: "01:00", duration: 4h, timeZone: Europe/Berlin}
