# The studies that `dvc repro` runs; the paper in full is [mnist-rot, norb].
# docs/studies.md explains every key.
run: [digits]

studies:
  # Needs no download, and takes a few minutes on two cores.
  digits:
    dataset: {name: digits}
    sizes: [50, 100, 200, 400]
    seeds: 3
    baseline: convnet
    models:
      convnet:
        sizes: [50, 100, 200, 400, 800, 1600, 3500]
        grid:
          lr: [0.1, 0.2]
          filters: [20]
          filter_size: [5, 10]
          pool_size: [4]
          epochs: [20]
          validate_every: [2]
      affine-symnet:
        grid:
          lr: [0.1, 0.2]
          filters: [20]
          filter_size: [15, 20]
          control_points: [10]
          epochs: [20]
          validate_every: [2]

  # Section 6.1 of Gens & Domingos in full: their data, their grid (footnote 2) and 50 epochs.
  mnist-rot:
    dataset: {name: mnist-rot}
    sizes: [100, 200, 400, 800, 1600, 3200, 6400, 10000]
    seeds: 3
    baseline: convnet
    models:
      convnet:
        grid: &section-6-1
          lr: [0.1, 0.2]
          batch_size: [10, 50, 100]
          filters: [20, 50, 80]
          filter_size: [5, 10, 15, 20, 25]
          pool_size: [2, 3, 4]
          epochs: [50]
      affine-symnet:
        grid:
          lr: [0.1, 0.2]
          batch_size: [10, 50, 100]
          filters: [20, 50, 80]
          filter_size: [5, 10, 15, 20, 25]
          control_points: [5, 10, 20]
          epochs: [50]

  # A stand-in for the paper's data. The convnet has the paper's grid, and the symnet a corner of it.
  rotated-mnist:
    dataset: {name: rotated-mnist}
    sizes: [100, 200, 400]
    seeds: 3
    baseline: convnet
    models:
      convnet:
        sizes: [100, 200, 400, 800, 1600]
        search: {method: halving, trials: 20, whole: [100, 400]}
        grid: {<<: *section-6-1, validate_every: [2]}
      affine-symnet:
        grid: &few-symnets
          lr: [0.1, 0.2]
          filters: [50]
          filter_size: [15, 20]
          control_points: [10]
          epochs: [30]
          validate_every: [3]

  # More sizes and models on the same data, against a convnet from a corner of the grid.
  rotated-variants:
    dataset: {name: rotated-mnist}
    sizes: [100, 200, 400, 800, 1600, 3200, 10000]
    seeds: 3
    baseline: convnet
    models:
      convnet:
        grid:
          lr: [0.1, 0.2]
          batch_size: [10, 50]
          filters: [50]
          filter_size: [5, 10]
          pool_size: [4]
          epochs: [50]
          validate_every: [2]
      affine-symnet:
        grid: *few-symnets
      # The ablation: the same network and grid, with its control points left at the prior.
      unaligned-symnet:
        model: affine-symnet
        grid: {iterations: [0], <<: *few-symnets}
      # Bouvrie, Rosasco & Poggio's hierarchy, with 16 turns, under a classifier in closed form.
      neural-response:
        grid:
          patches: [[19], [21]]
          stride: [1.5]
          classifier: [linear, kernel]

  # Section 6.2 in full: their data and their grid (footnote 3), on whole and cropped images.
  norb:
    dataset: {name: norb}
    sizes: [100, 200, 400, 800, 1600, 3200, 6400, 12800, 29160]
    seeds: 3
    baseline: convnet
    models:
      convnet:
        skip_misfits: true
        grid:
          <<: &footnote
            layers: [2]
            crop: [24, 48]
            lr: [0.1, 0.2]
            momentum: [0, 0.5, 0.9]
            batch_size: [10, 50, 100]
            filters: [20, 50, 80]
            filter_size: [6, 9]
            filter_size_2: [6, 9]
            epochs: [50]
          pool_size: [2, 3, 4]
          pool_size_2: [2, 3, 4]
      affine-symnet:
        grid:
          <<: *footnote
          spacing: [2, 3]
          scalings: [1, 2]

  # A stand-in for NORB: real photographs of objects, with the same two networks.
  coil:
    dataset: {name: coil}
    sizes: [100, 200, 400, 800, 1600]
    seeds: 3
    baseline: convnet
    models:
      convnet:
        sizes: [50, 100, 200, 400, 800, 1600, 3200]
        skip_misfits: true
        grid:
          <<: &corner
            layers: [2]
            crop: [24, 48]
            lr: [0.1, 0.2]
            epochs: [30]
            validate_every: [3]
          pool_size: [2, 4]
          pool_size_2: [4]
      affine-symnet:
        grid:
          <<: *corner
          scalings: [1, 2]

  # A closer stand-in: several elevations, and unseen test objects. Both networks search footnote
  # 3's grid and what the paper leaves open.
  eth80:
    dataset: {name: eth80}
    sizes: [100, 400]
    seeds: 3
    baseline: convnet
    search: {method: halving, trials: 30}
    models:
      convnet:
        sizes: [100, 200, 400]
        skip_misfits: true
        grid:
          <<: [&open {weight_decay: [0, 0.001, 0.01], validate_every: [5]}, *footnote]
          pool_size: [2, 3, 4]
          pool_size_2: [2, 3, 4]
      affine-symnet:
        grid:
          <<: [*open, *footnote]
          spacing: [2, 3]
          scalings: [1, 2]
          rotation_width: [0.3, 0.6]
          shift_width: [4, 8, 12]
          rotation_width_2: [0.3, 1]

  # What each departure from the paper's alignment and pooling is worth, against no alignment.
  alignment:
    dataset: {name: digits}
    sizes: [100, 400, 1600]
    seeds: 3
    baseline: unaligned
    models:
      unaligned:
        model: affine-symnet
        sizes: [100, 200, 400, 800, 1600, 3500]
        grid: {<<: &small {filters: 20, epochs: 20, validate_every: 4}, iterations: 0}
      plain-gauss-newton:
        model: affine-symnet
        grid: {<<: *small, contrast: null, damping: 1e-4, stiffness: 0}
      damped:
        model: affine-symnet
        grid: {<<: *small, contrast: null, stiffness: 0}
      damped-with-contrast:
        model: affine-symnet
        grid: {<<: *small, stiffness: 0}
      affine-symnet:
        grid: *small
      scattered-prior:
        model: affine-symnet
        grid: {<<: *small, prior: scattered, radius: 3}
      sum-pooling:
        model: affine-symnet
        grid: {<<: *small, pooling: sum}

  # The modern networks, each trained until validation stops gaining, with the same augmentation and
  # test-time averaging. `aligned-e2cnn` shows how much of any gain is the alignment's.
  deep-rotated:
    dataset: {name: centred-mnist}
    sizes: [100, 200]
    seeds: 3
    baseline: e2cnn
    models:
      e2cnn:
        model: &e2cnn examples/e2cnn_model.py:build
        sizes: [100, 200, 400]
        grid:
          <<: &to-the-end {doublings: 2, precision: auto, weight_decay: [0.05, 0.5], elastic: 0.1}
          readouts: 2
          shift: 0
      aligned-e2cnn:
        model: *e2cnn
        sizes: [200]
        grid: {<<: [*to-the-end, &view {jitter: 0.1, side: 24, readouts: 2}], rounding: 0.25, aligned: true}
      deep-symnet:
        grid: {<<: [*to-the-end, *view, &wider {channels: 96, effort: 0.6, pose: false}], rounding: 0.25}

  deep-affine:
    dataset: {name: affine-mnist}
    sizes: [100, 200]
    seeds: 3
    baseline: e2cnn
    models:
      e2cnn:
        model: *e2cnn
        sizes: [100, 200, 400]
        grid: {<<: *to-the-end, readouts: 2, distortion: 0.3, shift: 0.2, side: 32}
      aligned-e2cnn:
        model: *e2cnn
        sizes: [200]
        grid: {<<: [*to-the-end, *view], aligned: true}
      deep-symnet:
        grid: {<<: [*to-the-end, *view, *wider]}

  # Data of one's own: see docs/results.md for what this file holds.
  deep-plankton:
    dataset: {path: data/raw/plankton10.npz, validation: 0.15, test: 0.3}
    sizes: [100, 200, 400, 800, 1600]
    seeds: 3
    baseline: e2cnn
    models:
      e2cnn:
        model: *e2cnn
        grid: &mirrored {lr: [0.003, 0.01], distortion: [0.05, 0.15], reflection: true, side: 40}
      augmented-cnn:
        grid: *mirrored
      deep-symnet:
        grid: {lr: [0.003, 0.01], group: [C8, C8+affine], reflection: true, side: 40}

  # Real images with few labels. docs/results.md says where the files come from. Where networks from
  # scratch are far behind, they run only at the larger size.
  eurosat:
    dataset: {path: data/raw/eurosat}
    <<: &few {sizes: [100, 400], seeds: 3, baseline: plain-probe, pictures: false}
    models: &few-labels
      plain-probe: {model: linear-probe, sizes: [100, 200, 400, 800, 1600, 3200]}
      linear-probe: {sizes: [100, 200, 400], grid: &probed {group: [C1, D1, C4, D4]}}
      pretrained-symnet: {}
      auto: {grid: {effort: 0.33}}
      fine-tuned:
        grid:
          <<: &until-done {doublings: 2, spared: 0.5, precision: auto}
          effort: 0.33
          group: [D1, D4]
      augmented-cnn: &cnn
        sizes: [400]
        grid: {<<: *until-done, effort: 0.2, rotation: [10, 180], reflection: [false, true]}
      deep-symnet: &deep
        sizes: [400]
        grid: {<<: *until-done, effort: 0.2, group: [translations, D1, D4, C8+affine]}

  neu:
    dataset: {path: data/raw/neu}
    <<: *few
    sizes: [25, 100]
    models:
      <<: *few-labels
      plain-probe: {model: linear-probe, sizes: [25, 50, 100, 200, 400, 800]}
      linear-probe: {sizes: [25, 50, 100], grid: *probed}
      augmented-cnn:
        sizes: [100]
        grid: &two-motions {<<: *until-done, effort: 0.2, rotation: [10, 180], reflection: true}
      deep-symnet:
        sizes: [100]
        grid: &two-groups {<<: *until-done, effort: 0.2, group: [D1, D4]}

  plankton:
    dataset: {path: data/raw/plankton10.npz, test: 0.1}
    <<: *few
    models:
      <<: &shapes
        <<: *few-labels
        augmented-cnn: {<<: *cnn, sizes: [100, 400]}
        deep-symnet: {<<: *deep, sizes: [100, 400]}
      e2cnn:
        model: *e2cnn
        sizes: [100]
        grid: {<<: *until-done, effort: 0.2, mirrors: [false, true]}

  mirabest:
    dataset: {path: data/raw/mirabest/labels.csv}
    <<: *few
    models:
      <<: *shapes
      plain-probe: {model: linear-probe, sizes: [100, 200, 400, 704]}
      linear-probe: {sizes: [100, 200, 400, 704], grid: *probed}

  # Its own test split is small, so here every image is tested.
  mirabest-folds:
    dataset: {path: data/raw/mirabest/labels.csv, folds: 5}
    <<: *few
    sizes: [145, 634]
    seeds: 1
    models:
      plain-probe: {model: linear-probe}
      pretrained-symnet: {}
      auto: {grid: {effort: 0.33}}

  # The file's `groups` keep each object within one split.
  eth80-objects:
    dataset: {path: data/raw/eth80.npz}
    <<: *few
    models:
      <<: *few-labels
      plain-probe: {model: linear-probe, sizes: [100, 200, 400, 800, 1600]}
      augmented-cnn: {sizes: [400], grid: *two-motions}
      deep-symnet: {sizes: [400], grid: *two-groups}

  # Upright, cluttered photographs, which have little symmetry to use.
  deep-coil:
    dataset: {name: coil}
    sizes: [400]
    seeds: 3
    baseline: augmented-cnn
    pictures: false
    models: {augmented-cnn: *cnn, deep-symnet: *deep}

  # For a GPU. It aims under 0.6% on the real MNIST-rot, and has not run.
  best-mnist-rot:
    dataset: {name: mnist-rot}
    sizes: [10000]
    seeds: 3
    baseline: deep-symnet
    models:
      deep-symnet:
        grid:
          group: [C16+affine]
          channels: [256]
          batch_size: [64]
          epochs: [150]
          readouts: [4]
          shift: [0]
          gamma: [0.3]
          distortion: [0.05, 0.15]
          elastic: [0, 0.05]

execution: {}
