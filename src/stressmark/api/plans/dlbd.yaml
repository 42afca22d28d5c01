# Poisoning by a dirty-label backdoor on GTSRB, with five defences.
# Also: builtin:resnet18 on cifar10 or RESISC-10, and builtin:audio_resnet on Speech Commands with trigger: tone.
model: builtin:micronnet
# The signs are equalised and cropped as Armory does. Name their folder with --data-dir: --data reads it unequalised.
data: {source: "armory:german_traffic_sign", data_dir: GTSRB, size: 48}
evaluations:
  - kind: poisoning
    attack: dlbd
    source: 1
    target: 2
    fraction: 0.1
    trigger: pattern
    defense: [spectral, activation, instahide, random, perfect]
    recipe: {epochs: 30}
    # For the bias metrics, name a trained model whose features split each class:
    # explanatory_model: timm:resnet18.a1_in1k
