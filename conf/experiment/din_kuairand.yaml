# @package _global_
# DIN for clicks on KuaiRand-Pure, with the videos that a user clicked before.
defaults:
  - /protocol/kuairand
  - _self_
  - override /model: din

expected_data:
  history_length: 20
data:
  label: is_click
  time_features: [hour]
  histories:
    clicked: {of: video_id, by: user_id, where: is_click, keep_last: 20}
    clicked_tags: {of: tag, by: user_id, where: is_click, keep_last: 20}
    shown: {of: video_id, by: user_id, keep_last: 20}
    shown_tabs: {of: tab, by: user_id, keep_last: 20}
model:
  top_hidden: [64, 32]
