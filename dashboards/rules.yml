# Each counter's growth per second over the last minute, summed over a cluster's processes.
#
# Ray gives every process series of its own, which first appear with the counts of their first seconds.
# rate() would overlook those: all of a short job, and the first error of each kind. So these rules take a
# series to have been 0 before it appeared. None of Ray's series ever falls.
groups:
  - name: lipray-rates
    interval: 10s
    rules:
      - record: lipray:extract_clips:rate1m
        expr: |
          sum by (SessionName, recipe, outcome) (
            ray_lipray_extract_clips_total
            - (last_over_time(ray_lipray_extract_clips_total[1h] offset 1m)
               or 0 * ray_lipray_extract_clips_total)
          ) / 60
      - record: lipray:serve_requests:rate1m
        expr: |
          sum by (SessionName, status, reason, model, uncertain) (
            ray_lipray_serve_requests_total
            - (last_over_time(ray_lipray_serve_requests_total[1h] offset 1m)
               or 0 * ray_lipray_serve_requests_total)
          ) / 60
      - record: lipray:serve_step_seconds_bucket:rate1m
        expr: |
          sum by (SessionName, step, le) (
            ray_lipray_serve_step_seconds_bucket
            - (last_over_time(ray_lipray_serve_step_seconds_bucket[1h] offset 1m)
               or 0 * ray_lipray_serve_step_seconds_bucket)
          ) / 60
      - record: lipray:serve_queued_seconds:rate1m
        expr: |
          sum by (SessionName, step) (
            ray_lipray_serve_queued_seconds_total
            - (last_over_time(ray_lipray_serve_queued_seconds_total[1h] offset 1m)
               or 0 * ray_lipray_serve_queued_seconds_total)
          ) / 60
      - record: lipray:serve_batched_crops:rate1m
        expr: |
          sum by (SessionName) (
            ray_lipray_serve_batched_crops_total
            - (last_over_time(ray_lipray_serve_batched_crops_total[1h] offset 1m)
               or 0 * ray_lipray_serve_batched_crops_total)
          ) / 60
