# No drain starts while a critical alert fires. The controller needs --prometheus-url, because without that flag this
# policy blocks every drain.
apiVersion: decant.dev/v1
kind: DrainPolicy
metadata:
  name: no-critical-alert
spec:
  gates:
    - name: quiet
      prometheus:
        query: ALERTS{severity="critical",alertstate="firing"}
    # A Prometheus that monitors nothing has no alerts either, so this gate stays closed until it has scraped a target.
    - name: scraping
      prometheus:
        query: absent(up)
