# @package _global_
# Three tasks on a raw log with its side tables beside it: data.path=FOLDER/log, of `recsys generate` or of KuaiRand.
defaults:
  - override /data: table

expected_data: {rows: 44800, table_sizes: 1000, categorical_features: 7, dense_features: 2, history_length: 20}
data:
  time: time_ms
  split: time
  time_features: [hour]
  join:
    users: {path: '${beside:${data.path},users.csv.gz}', key: user_id}
    videos: {path: '${beside:${data.path},videos.csv.gz}', key: video_id}
  categorical: [user_id, video_id, author_id, tag, tab, user_active_degree]
  dense: [duration_ms, register_days]
  features:
    tag: {separator: ','}
  histories:
    clicked_tags: {of: tag, by: user_id, where: click, keep_last: 20}
tasks:
  click: {label: is_click}
  like: {label: is_like, given: click}
  watch: {label: play_time_ms, kind: regression}
