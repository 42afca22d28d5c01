# Poisoning by a clean-label backdoor on GTSRB, with five defences.
model: builtin:micronnet
# The signs are equalised and cropped as Armory does. Name their folder with --data-dir: --data reads it unequalised.
data: {source: "armory:german_traffic_sign", data_dir: GTSRB, size: 48}
evaluations:
  - kind: poisoning
    attack: clbd
    source: 1
    target: 2
    fraction: 0.5
    eps: 8/255
    defense: [spectral, activation, instahide, random, perfect]
    recipe: {epochs: 50}
    # For the bias metrics, name a trained model whose features split each class:
    # explanatory_model: timm:resnet18.a1_in1k
