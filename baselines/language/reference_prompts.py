"""Fixed lists of generic captions, verbs and nouns. They are model-written, not drawn from a benchmark."""

_PEOPLE = ("a man", "a woman", "a boy", "a girl", "a child", "a person", "two people", "an old man")
_ACTIVITIES = (
    "standing in a room", "walking down a street", "sitting on a chair", "eating a meal", "cooking in a kitchen",
    "talking on a phone", "working at a desk", "riding a bicycle", "playing a sport", "running across a field",
    "lying on a sofa", "swimming in a lake", "smiling at the camera", "carrying a bag", "holding a toy",
    "reading a newspaper", "waiting at a station", "going down a snowy hill", "riding a wave", "doing a trick",
    "posing with an animal", "throwing a ball", "wearing a coat", "shopping at a market", "drinking from a cup",
    "driving a vehicle", "relaxing by the sea", "sleeping in a bedroom", "jumping in the air", "watching a screen",
)  # fmt: skip
_ANIMALS = ("a dog", "a cat", "a horse", "a cow", "a sheep", "a bird", "an elephant", "a giraffe", "a zebra", "a bear")
_ANIMAL_ACTIVITIES = (
    "standing in a field", "resting on the ground", "walking along a path", "feeding", "in an enclosure",
    "near some trees", "by the water", "indoors", "looking at the camera", "with its young",
)  # fmt: skip
_VEHICLES = ("a car", "a bus", "a truck", "a train", "a motorcycle", "a bicycle", "a boat", "an airplane")
_VEHICLE_CONTEXTS = ("parked outside", "moving fast", "in a city", "in the countryside", "under a cloudy sky")
_OBJECTS = (
    "a plate of food", "a sandwich", "a pizza", "a cake", "some fruit", "some vegetables", "a drink", "a computer",
    "a telephone", "a book", "a vase of flowers", "a clock", "a toy", "a suitcase", "an umbrella", "some cutlery",
)  # fmt: skip
_OBJECT_CONTEXTS = ("on a table", "in a kitchen", "seen close up", "in someone's hand")
_SCENES = (
    "a kitchen", "a bathroom", "a bedroom", "a living room", "an office", "a restaurant", "a shop", "a city street",
    "a park", "a beach", "a forest", "a mountain", "a farm", "a harbour", "a stadium", "an old building",
)  # fmt: skip
_SCENE_CONTEXTS = ("full of people", "with nobody in it", "on a bright day", "at night")

ACTIONS = (
    "sit", "stand", "walk", "run", "lie", "jump", "ride", "hold", "carry", "eat", "throw", "catch", "look", "talk",
    "play", "swing", "kick", "pull", "fly", "sleep",
)  # fmt: skip
NOUNS = (
    "man", "woman", "boy", "girl", "baby", "dog", "cat", "horse", "cow", "sheep", "bird", "elephant", "giraffe",
    "zebra", "bear", "fish", "car", "bus", "truck", "train", "motorcycle", "bicycle", "boat", "airplane", "ball",
    "toy", "bag", "hat", "coat", "shoe", "umbrella", "book", "phone", "computer", "television", "camera", "clock",
    "bottle", "cup", "plate", "knife", "sandwich", "cake", "fruit", "vegetable", "flower", "tree", "rock", "chair",
    "table", "bed", "sofa", "door", "window", "wall", "fence", "sign", "building", "street", "field", "beach", "lake",
    "mountain", "sky", "person", "people", "child", "crowd", "grass", "floor", "ground", "water", "snow", "sand",
    "road", "ceiling", "shirt", "hand", "face", "background",
)  # fmt: skip


def list_captions() -> list[str]:
    """Return the reference captions: each subject combined with each context of its category."""
    categories = (
        (_PEOPLE, _ACTIVITIES),
        (_ANIMALS, _ANIMAL_ACTIVITIES),
        (_VEHICLES, _VEHICLE_CONTEXTS),
        (_OBJECTS, _OBJECT_CONTEXTS),
        (_SCENES, _SCENE_CONTEXTS),
    )
    return [
        f"{subject} {context}." for subjects, contexts in categories for subject in subjects for context in contexts
    ]
