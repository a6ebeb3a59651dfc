"""Common nouns that are not people. The list is model-written, not drawn from a benchmark."""

NON_PERSON_NOUNS = (
    "dog", "cat", "horse", "cow", "sheep", "bird", "elephant", "giraffe", "zebra", "bear", "fish", "puppy", "animals",
    "cattle", "car", "bus", "truck", "train", "motorcycle", "bicycle", "boat", "airplane", "cart", "wagon", "vehicles",
    "ball", "toy", "kite", "frisbee", "skateboard", "surfboard", "snowboard", "skis", "racket", "bat", "glove",
    "helmet", "net", "ramp", "trick", "game", "bag", "backpack", "suitcase", "hat", "coat", "shirt", "dress", "suit",
    "tie", "uniform", "shoes", "glasses", "umbrella", "book", "newspaper", "phone", "computer", "laptop", "television",
    "camera", "screen", "controller", "guitar", "clock", "mirror", "picture", "statue", "doll", "bottle", "cup",
    "plate", "bowl", "knife", "food", "sandwich", "pizza", "cake", "doughnut", "fruit", "bananas", "vegetables",
    "drink", "flowers", "tree", "grass", "rock", "snow", "sand", "water", "wave", "ocean", "sky", "clouds", "chair",
    "bench", "table", "desk", "bed", "sofa", "blanket", "sink", "toilet", "oven", "door", "window", "wall", "floor",
    "fence", "pole", "sign", "box", "rope", "stairs", "building", "tower", "bridge", "room", "kitchen", "street",
    "sidewalk", "track", "court", "field", "park", "beach", "lake", "hill", "mountain", "hand", "head", "hair",
    "something",
)  # fmt: skip
