# HiGAN: JAN, a GAN from frames to clips, a GAN from clips to the images' space, and a classifier there
base: jan
model: {name: higan, hidden: 256}
stages:
  - {main: source, task: joint-adaptation, streams: {target: 1}}
  - task: low-level-gan  # With momentum, the two players circle each other.
    trainable: "*.low.*"
    metric: agreement
    lr: 1e-3
    momentum: 0
    steps: 1000
    validate_every: 100
    updates:
      - {losses: critic*, moves: "*.critic.*"}
      - {losses: generator*, moves: "*.generator.*"}
  - task: high-level-gan
    trainable: "*.high.*"
    metric: agreement
    lr: 1e-3
    momentum: 0
    steps: 1000
    validate_every: 100
    updates:
      - {losses: critic*, moves: "*.critic.*"}
      - {losses: generator*, moves: "*.generator.*"}
  - {main: source, trainable: "*.classifier.*", epochs: 5}
