# Each alert is quiet for the first half hour, and fires by the end of the second.
rule_files: [../../apps/packaging/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="tagwire"}', values: 1x29 0x30}
    alert_rule_test:
      - {eval_time: 28m, alertname: TagwireDown, exp_alerts: []}
      - eval_time: 60m
        alertname: TagwireDown
        exp_alerts:
          - exp_labels: {job: tagwire, severity: critical}
            exp_annotations: {summary: "The daemon does not answer, or one of its cores is stuck."}
  - interval: 1m
    input_series:
      - {series: 'tagwire_link_up', values: 1x29 0x30}
    alert_rule_test:
      - {eval_time: 28m, alertname: TagwireLinkDown, exp_alerts: []}
      - eval_time: 60m
        alertname: TagwireLinkDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The link has no carrier."}
  - interval: 1m
    input_series:
      - {series: 'tagwire_link_up', values: 1x60}
      - {series: 'tagwire_member_link_up{link="udp:eth0"}', values: 1x29 0x30}
      - {series: 'tagwire_paths{link="udp:eth1",state="down"}', values: 0x29 1x30}
      - {series: 'tagwire_paths{link="udp:eth1",state="up"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 28m, alertname: TagwireRedundancyLost, exp_alerts: []}
      - eval_time: 60m
        alertname: TagwireRedundancyLost
        exp_alerts:
          - exp_labels: {link: "udp:eth0", severity: warning}
            exp_annotations: {summary: "One of several links has no carrier, or a path on it is silent."}
          - exp_labels: {link: "udp:eth1", severity: warning}
            exp_annotations: {summary: "One of several links has no carrier, or a path on it is silent."}
  - interval: 1m
    input_series:
      - {series: 'tagwire_flushes_total{core="0",outcome="failed"}', values: 0x57 1x3}
      - {series: 'tagwire_flushes_total{core="0",outcome="done"}', values: 0+9x60}
    alert_rule_test:
      - {eval_time: 28m, alertname: TagwireFlushFailed, exp_alerts: []}
      - eval_time: 60m
        alertname: TagwireFlushFailed
        exp_alerts:
          - exp_labels: {outcome: failed, severity: critical}
            exp_annotations: {summary: "Data could not be made persistent."}
  - interval: 1m
    input_series:
      - {series: 'tagwire_lost_packets_total{core="0"}', values: 0+1x29 30+50x30}
      - {series: 'tagwire_packets_total{core="0",direction="sent"}', values: 0+1000x60}
    alert_rule_test:
      - {eval_time: 28m, alertname: TagwirePacketLoss, exp_alerts: []}
      - eval_time: 60m
        alertname: TagwirePacketLoss
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "More than 1% of packets are lost."}
  - interval: 1m
    input_series:
      - {series: 'tagwire_authentication_failures_total{core="0",reason="wrong_key"}', values: 0x29 0+5x30}
    alert_rule_test:
      - {eval_time: 28m, alertname: TagwireAuthenticationFailures, exp_alerts: []}
      - eval_time: 60m
        alertname: TagwireAuthenticationFailures
        exp_alerts:
          - exp_labels: {reason: wrong_key, severity: warning}
            exp_annotations: {summary: "Peers are being refused."}
  - interval: 1m
    input_series:
      - {series: 'tagwire_mtu_fallbacks_total{core="0"}', values: 0x54 1x6}
    alert_rule_test:
      - {eval_time: 28m, alertname: TagwireMtuFallback, exp_alerts: []}
      - eval_time: 60m
        alertname: TagwireMtuFallback
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A path drops large packets."}
  - interval: 1m
    input_series:
      - {series: 'tagwire_core_seconds_total{core="0",state="busy"}', values: 0+30x29 900+59x30}
    alert_rule_test:
      - {eval_time: 28m, alertname: TagwireCoreSaturated, exp_alerts: []}
      - eval_time: 60m
        alertname: TagwireCoreSaturated
        exp_alerts:
          - exp_labels: {core: "0", state: busy, severity: warning}
            exp_annotations: {summary: "A core is busy all the time."}
  - interval: 1m
    input_series:
      - {series: 'tagwire_endpoint_use_ratio{limit="max_operations"}', values: 0.1x29 0.95x30}
    alert_rule_test:
      - {eval_time: 28m, alertname: TagwireEndpointNearLimit, exp_alerts: []}
      - eval_time: 60m
        alertname: TagwireEndpointNearLimit
        exp_alerts:
          - exp_labels: {limit: max_operations, severity: warning}
            exp_annotations: {summary: "An endpoint is filling up."}
  - interval: 1m
    input_series:
      - {series: 'tagwire_packet_buffers{pool="0",state="free"}', values: 2000x29 10x30}
    alert_rule_test:
      - {eval_time: 28m, alertname: TagwireBuffersLow, exp_alerts: []}
      - eval_time: 60m
        alertname: TagwireBuffersLow
        exp_alerts:
          - exp_labels: {pool: "0", state: free, severity: warning}
            exp_annotations: {summary: "A pool of packet buffers is nearly empty."}
  - interval: 1m
    input_series:
      - {series: 'tagwire_volume_fenced{volume="web"}', values: 0x29 1x30}
    alert_rule_test:
      - {eval_time: 28m, alertname: TagwireVolumeFenced, exp_alerts: []}
      - eval_time: 60m
        alertname: TagwireVolumeFenced
        exp_alerts:
          - exp_labels: {volume: web, severity: critical}
            exp_annotations: {summary: "Another writer has taken a volume that was in use here."}
  - interval: 1m
    input_series:
      - {series: 'tagwire_volume_server_away{volume="web"}', values: 0x29 1x30}
    alert_rule_test:
      - {eval_time: 28m, alertname: TagwireVolumeServerAway, exp_alerts: []}
      - eval_time: 60m
        alertname: TagwireVolumeServerAway
        exp_alerts:
          - exp_labels: {volume: web, severity: critical}
            exp_annotations: {summary: "A volume's I/O waits for its server."}
  - interval: 1m
    input_series:
      - {series: 'tagwire_volume_errors_total{reason="disk",volume="web"}', values: 0x29 0+1x30}
    alert_rule_test:
      - {eval_time: 28m, alertname: TagwireVolumeDiskErrors, exp_alerts: []}
      - eval_time: 60m
        alertname: TagwireVolumeDiskErrors
        exp_alerts:
          - exp_labels: {volume: web, severity: critical}
            exp_annotations: {summary: "A volume's disk fails or is full."}
  - interval: 1m
    input_series:
      - {series: 'tagwire_volume_served{volume="web"}', values: 1x29 0x30}
    alert_rule_test:
      - {eval_time: 28m, alertname: TagwireVolumeNotServed, exp_alerts: []}
      - eval_time: 60m
        alertname: TagwireVolumeNotServed
        exp_alerts:
          - exp_labels: {volume: web, severity: critical}
            exp_annotations: {summary: "A server cannot open one of its volumes."}
