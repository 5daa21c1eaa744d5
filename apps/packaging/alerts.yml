# Alert rules for a Prometheus job named `tagwire`. docs/troubleshooting.md has the cures.
groups:
  - name: tagwire
    rules:
      - alert: TagwireDown
        expr: >-
          up{job="tagwire"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The daemon does not answer, or one of its cores is stuck."}
      - alert: TagwireLinkDown
        expr: >-
          tagwire_link_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The link has no carrier."}
      - alert: TagwireRedundancyLost
        expr: >-
          (tagwire_member_link_up == 0 and ignoring (link) tagwire_link_up == 1)
          or sum without (state) (tagwire_paths{state="down"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "One of several links has no carrier, or a path on it is silent."}
      - alert: TagwireFlushFailed
        expr: >-
          sum without (core) (increase(tagwire_flushes_total{outcome="failed"}[5m])) > 0
        labels: {severity: critical}
        annotations: {summary: "Data could not be made persistent."}
      - alert: TagwirePacketLoss
        expr: >-
          sum without (core) (rate(tagwire_lost_packets_total[5m]))
          / sum without (core, direction) (rate(tagwire_packets_total{direction="sent"}[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "More than 1% of packets are lost."}
      - alert: TagwireAuthenticationFailures
        expr: >-
          sum without (core) (rate(tagwire_authentication_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Peers are being refused."}
      - alert: TagwireMtuFallback
        expr: >-
          sum without (core) (increase(tagwire_mtu_fallbacks_total[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "A path drops large packets."}
      - alert: TagwireCoreSaturated
        expr: >-
          rate(tagwire_core_seconds_total{state="busy"}[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A core is busy all the time."}
      - alert: TagwireEndpointNearLimit
        expr: >-
          tagwire_endpoint_use_ratio > 0.6
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "An endpoint is filling up."}
      - alert: TagwireBuffersLow
        expr: >-
          tagwire_packet_buffers{state="free"} < 256
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A pool of packet buffers is nearly empty."}
      - alert: TagwireVolumeFenced
        expr: >-
          tagwire_volume_fenced == 1
        labels: {severity: critical}
        annotations: {summary: "Another writer has taken a volume that was in use here."}
      - alert: TagwireVolumeServerAway
        expr: >-
          tagwire_volume_server_away == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "A volume's I/O waits for its server."}
      - alert: TagwireVolumeDiskErrors
        expr: >-
          sum without (reason) (increase(tagwire_volume_errors_total{reason=~"disk|gone"}[5m])) > 0
        labels: {severity: critical}
        annotations: {summary: "A volume's disk fails or is full."}
      - alert: TagwireVolumeNotServed
        expr: >-
          tagwire_volume_served == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "A server cannot open one of its volumes."}
