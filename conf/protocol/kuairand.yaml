# @package _global_
# KuaiRand-Pure from its raw files, split by date: data.path=FOLDER/log, with the two side tables beside it.
defaults:
  - override /data: table
  - override /embedding_optimizer: adam
  - override /schedule: cosine

expected_data:
  rows: 171805
  table_sizes: 1000
  categorical_features: 20
  dense_features: 0
data:
  time: time_ms
  time_zone: Asia/Shanghai
  valid_from: 2022-05-05
  test_from: 2022-05-07
  join:
    users: {path: '${beside:${data.path},users.csv.gz}', key: user_id}
    videos: {path: '${beside:${data.path},videos.csv.gz}', key: video_id}
  categorical: [user_id, video_id, tab, author_id, video_type, upload_type, music_type, tag, user_active_degree,
                is_live_streamer, is_video_author, follow_user_num_range, fans_user_num_range, friend_user_num_range,
                register_days_range, onehot_feat0, onehot_feat1, onehot_feat2, onehot_feat4]
  dense: [duration_ms]
  buckets: 32
  min_count: 2
  features:
    tag: {separator: ','}
embedding:
  initial_scale: 0.01
  l2: 0.001
optimizer:
  lr: 0.003
embedding_optimizer:
  lr: ${optimizer.lr}
trainer:
  epochs: 3
  global_batch_size: 512
