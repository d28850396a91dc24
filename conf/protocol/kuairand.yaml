# @package _global_
# Three tasks on KuaiRand-Pure, joined and split by time as docs/tasks.md shows: data.path=FOLDER.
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
